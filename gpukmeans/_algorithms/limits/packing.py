from .transport import Transport

transport_for = Transport
