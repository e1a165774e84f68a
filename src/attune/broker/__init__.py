"""RabbitMQ: the connection, and the messages that travel on it. No outcome depends on one arriving."""
