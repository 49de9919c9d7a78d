"""What the plug-ins for vLLM and SGLang share. Nothing here depends on a server."""
