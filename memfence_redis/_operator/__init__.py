"""What the command line and the web view ask about a store, and do to it. Nothing here prints.

Start at report.py. What the client's public methods cannot tell comes through asking.py.
"""
