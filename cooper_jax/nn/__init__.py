"""The Flax decoder, its heads, its tokenizer, and Hugging Face import and export."""
