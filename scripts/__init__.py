"""Commands for users and maintainers. They are not installed with the package."""
