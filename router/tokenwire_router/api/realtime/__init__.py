"""`/v1/realtime`: OpenAI's Realtime API over a WebSocket, with spoken or typed input."""
