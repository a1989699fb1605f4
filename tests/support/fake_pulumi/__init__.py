"""A `pulumi` command for the tests whose subject is not Pulumi. It costs a quarter of the real one.

It is a real process with real locks and state files, and it runs skystack's own program and provider. It leaves out
gRPC, previews, parallel steps and encryption, and knows only folder backends and skystack's own resource types.
"""
