CREATE TABLE notes (
	tenant_id text NOT NULL,
	id        bigint NOT NULL,
	body      text NOT NULL,
	PRIMARY KEY (tenant_id, id)
);
