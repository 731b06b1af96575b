"""What is learnt about a model when it loads, by trying its chat template.

A model needs no dialect to chat. Its template writes a turn with and without reasoning, and what
stands around the two texts counts as its marks, if the reply parser reads those turns back. The
marks of a named or proven dialect come first. A template that shows no marks, or that sets a task
after the conversation as a guard model's does, gives replies that are all content. Any other is
refused for chat, such as one whose reasoning no mark closes.
"""
