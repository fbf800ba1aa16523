"""rollmesh beside verifiers, "the peer". docs/performance.md gives the method."""
