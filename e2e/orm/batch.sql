-- name: AddNotes :batchexec
INSERT INTO notes (tenant_id, id, body) VALUES ($1, $2, $3);

-- name: CopyNotes :copyfrom
INSERT INTO notes (tenant_id, id, body) VALUES ($1, $2, $3);
