"""Gets requests to a server and answers back, and keeps handles alive. It knows no operator."""
