"""One module a topic. It declares its rules, and has `check(case, found)`, which yields drafts of their findings.

`found` holds the drafts of the checks that ran before.
"""
