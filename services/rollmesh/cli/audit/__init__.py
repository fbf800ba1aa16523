"""`rollmesh audit`: do a run's stored logprobs follow from its stored tokens?"""
