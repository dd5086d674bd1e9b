"""All that tokcompat imitates of transformers. Nothing outside `runtimes` imports this package."""
