"""The one background process of a home. It runs the steps that its controllers ask for."""
