"""The web page.

assets  index.html, page.css and page.js, as they are served
data    the JSON that the script asks for
lately  its percentiles
"""
