"""What router and worker share as processes: flags, logs, the hub, TLS, gRPC and grammars."""
