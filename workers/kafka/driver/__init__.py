"""Faust, adapted: whole fetches as messages, explicit commits, and no input before recovery has ended.

Every use of a private name of Faust or aiokafka stands in this package, and has a contract test.
"""
