"""The operator's rules, on their way to the collector.

files    reading them from JSON
watcher  keeping apps in step with a file
"""
