"""Environments and throwaway servers for the demo and the tests. Not part of the distribution."""
