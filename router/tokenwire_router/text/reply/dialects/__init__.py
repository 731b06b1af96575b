"""How each model family writes reasoning and tool calls: one table, and one reader of it.

A slip that has one possible reading is read so, and one that has two makes the call content.
These have one:

- calls without their block's opener, if each has a mark of its own and names an offered tool
- a call with no closing mark, if the model stopped there and the tool was offered
- all arguments inside one `arguments`, `input` or the like, which the tool lacks
- whitespace beside a mark, or punctuation after a word in one, as in `commentary?`
- a tag without its `string`, `type` or `index` attribute, or a key that is escaped as in XML
- Kimi K3's `json` block in place of its `argument` tags
- a string without quotes in Python's or Gemma's notation, if it is only words and may be a string
- JSON with single quotes, `True`, `None` or a trailing comma
- backslashes in a JSON string, if none of them begins an escape

A value between tags may hold the tags. A closing tag ends it only if another argument or the
call's end follows. Under a grammar, it can spell only those tags that have a token.
"""
