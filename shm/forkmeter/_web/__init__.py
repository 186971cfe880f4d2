"""What all HTTP adapters share: naming `conventions`, `routes`, `bodies`, and `outbound` requests."""
