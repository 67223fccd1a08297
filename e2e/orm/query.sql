-- No query filters by tenant.

-- name: AddNote :exec
INSERT INTO notes (tenant_id, id, body) VALUES ($1, $2, $3);

-- name: ListBodies :many
SELECT body FROM notes ORDER BY id;

-- name: RewriteNotes :execrows
UPDATE notes SET body = $1;

-- name: DeleteNotes :execrows
DELETE FROM notes;
