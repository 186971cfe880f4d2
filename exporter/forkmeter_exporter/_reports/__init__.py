"""Reports that the command line, HTTP and the page share.

breakdown  where each endpoint's time goes
traffic    calls and bytes by request code
workers    what each worker is in the middle of
doctor     what is wrong, and its cure
"""
