CREATE VIRTUAL TABLE search USING fts5 (title, body, content = notes, content_rowid = id);

-- Index the notes that there are, and then keep up with them.
INSERT INTO search (search) VALUES ('rebuild');

CREATE TRIGGER index_added AFTER INSERT ON notes BEGIN
    INSERT INTO search (rowid, title, body) VALUES (new.id, new.title, new.body);
END;

CREATE TRIGGER index_removed AFTER DELETE ON notes BEGIN
    INSERT INTO search (search, rowid, title, body) VALUES ('delete', old.id, old.title, old.body);
END;

CREATE TRIGGER index_changed AFTER UPDATE ON notes BEGIN
    INSERT INTO search (search, rowid, title, body) VALUES ('delete', old.id, old.title, old.body);
    INSERT INTO search (rowid, title, body) VALUES (new.id, new.title, new.body);
END;
