"""The harness's multiple-choice tasks, as a sweep reads them.

selection  names to the harness's tasks        languages  which of those are languages, and parallel
questions  a task's prompts and metric         requests   prompts to tokens
"""
