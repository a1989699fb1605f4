"""Provides the tools that tasks assume, such as pip, uv, conda and compilers."""
