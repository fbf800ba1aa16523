"""Runs packages written for verifiers 0.4. Only a worker in such a package's environment loads it.

Their own code plays the episode, inside our `play`. We give it a runtime that is our sandbox, a
harness that seats our agents, and a judge that is the run's.
"""
