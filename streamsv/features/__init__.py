"""From samples to what the models read: log-mel bands, pitch, cepstra, and which of them are speech."""
