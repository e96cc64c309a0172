"""What commands do to a live pipeline from outside: read its state, steer it and resend its dead letters."""
