"""Example agents that answer a question from a folder of documents. Copy them and make them yours."""
