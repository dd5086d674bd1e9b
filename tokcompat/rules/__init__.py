"""One module a topic. Each declares its rules, and yields drafts of their findings.

A `check(case)` compares one part of two sides and sees no other check's drafts. A `follow_up(case, found)` runs
inputs through both sides, guided by the drafts so far. `registry` lists the rules and runs both kinds.
"""
