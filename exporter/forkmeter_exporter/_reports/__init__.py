"""Reports that the command line, HTTP and the page share.

traffic  calls and bytes by request code
workers  what each worker is in the middle of
doctor   what is wrong, and its cure
"""
