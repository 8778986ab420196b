"""MDPs from files, arrays and other libraries."""
