"""OpenAI's Responses API and Anthropic's Messages API. Each is translated to a chat request, and its answer back."""
