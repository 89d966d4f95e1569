"""`ablate run --task lm-eval:NAME`: a language model on the harness's multiple-choice tasks.

selection  names to the harness's tasks        languages  which of those are languages, and parallel
questions  a task's prompts and metric         requests   prompts to tokens, and tokens to trees
fork       a causal model's ablated copies     readout    logits, where they are scored
passes     the loop, the fork, and the check   subject    all of it, as the driver sees it
"""
