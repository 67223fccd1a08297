-- Like sessions, these rows belong to no tenant. A key is a hash, and a value is
-- encrypted under a secret that the database never sees.
CREATE TABLE @schema@.vault (
	key        bytea PRIMARY KEY,
	value      bytea NOT NULL,
	expires_at timestamptz NOT NULL
);
CREATE INDEX ON @schema@.vault (expires_at);

INSERT INTO @schema@.grants VALUES ('TABLE', 'vault', '{SELECT,INSERT,UPDATE,DELETE}');
