"""`forkmeter run`, which becomes the user's command, so that nothing stands between it and whoever started it.

launch    the command's environment, and becoming it
shortcut  a quick way to that, for the plainest arguments
keeper    the process that keeps a collector running beside the app
lifetime  when the app has ended
"""
