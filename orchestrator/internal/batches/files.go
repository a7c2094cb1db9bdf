package batches

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

const (
	// MaxFileBytes bounds an upload. OpenAI takes 200 MB for a batch.
	MaxFileBytes = 256 << 20
	maxNameBytes = 1024

	forInput, forOutput = "batch", "batch_output" // the purposes
	filePrefix          = "file-"
)

// File is the record of a file. It never changes.
type File struct {
	ID      string        `json:"id"`
	Name    string        `json:"name"`
	Purpose string        `json:"purpose"`
	Created time.Time     `json:"created"`
	Expires time.Time     `json:"expires"`
	Content store.Content `json:"content"`
}

// newFileID puts the time in the id, so that a list can go on after a file that has been deleted.
func newFileID(created time.Time) string { return filePrefix + sortable(created) + "-" + wire.NewID() }

func fileKey(owner, id string) string {
	created, _, _ := strings.Cut(strings.TrimPrefix(id, filePrefix), "-")
	return keyOf(fileKind, owner, created, id)
}

func (f *File) hasExpired() bool { return time.Now().After(f.Expires) }

// Object is the file in OpenAI's form.
func (f *File) Object() dialect.Object {
	return dialect.Object{
		"id": f.ID, "object": "file", "bytes": f.Content.SizeBytes(), "created_at": f.Created.Unix(), "expires_at": f.Expires.Unix(),
		"filename": f.Name, "purpose": f.Purpose, "status": "processed", "status_details": nil,
	}
}

// Upload is a file that is arriving. Write its content, and call Finish. Close must follow in any case.
type Upload struct {
	service   *Service
	owner     string
	writer    *store.Writer
	roomBytes int64
	kept      store.Content
	err       error
}

// NewUpload fails at once if there is no room for sizeBytes, which is below zero if it is unknown.
func (s *Service) NewUpload(ctx context.Context, owner string, sizeBytes int64) (*Upload, error) {
	if err := s.store.Admit(ctx, anyOwner(fileKind), maxRecords); err != nil {
		return nil, err
	}
	roomBytes, err := s.store.Room(ctx)
	if err != nil {
		return nil, err
	}
	if s.config.FreeBytes != nil {
		if free, known := s.config.FreeBytes(); known {
			roomBytes = min(roomBytes, free/4) // its jobs, their results and its output need room too
		}
	}
	if sizeBytes > roomBytes {
		return nil, store.ErrFull
	}
	return &Upload{service: s, owner: owner, writer: s.store.Append(ctx, nil), roomBytes: roomBytes}, nil
}

func (u *Upload) Write(data []byte) (n int, _ error) {
	u.roomBytes -= int64(len(data))
	if u.roomBytes < 0 {
		u.err = store.ErrFull
	} else {
		n, u.err = u.writer.Write(data)
	}
	return n, u.err
}

// Err is why Write failed, if it did.
func (u *Upload) Err() error { return u.err }

// Finish makes the file.
func (u *Upload) Finish(ctx context.Context, name, purpose string, expiresAfter Lifetime) (*File, error) {
	lifetime, err := expiresAfter.duration("expires_after")
	switch {
	case err != nil:
		return nil, err
	case purpose != forInput:
		return nil, client.ErrInvalidJob.Withf("purpose must be batch, since files have no other use here (found %.40q)", purpose)
	case len(name) > maxNameBytes:
		return nil, client.ErrInvalidJob.Withf("file must have a name of at most %d bytes", maxNameBytes)
	}
	u.kept, err = u.writer.Flush() // whatever Put returns, the record may be stored
	if err != nil {
		return nil, err
	}
	now := time.Now()
	file := &File{ID: newFileID(now), Name: name, Purpose: purpose, Created: now, Expires: now.Add(lifetime), Content: u.kept}
	return file, u.service.store.Put(ctx, fileKey(u.owner, file.ID), file, 0)
}

// Close removes what has arrived of a file that was not finished.
func (u *Upload) Close() { u.writer.Abandon(u.kept) }

// File returns one.
func (s *Service) File(ctx context.Context, owner, id string) (*File, error) {
	var file File
	_, err := s.load(ctx, fileKind, owner, id, &file)
	return &file, err
}

// Read returns a file's content.
func (s *Service) Read(ctx context.Context, file *File) io.Reader {
	return s.store.Read(ctx, file.Content)
}

// Files lists those of one purpose, or with none all.
func (s *Service) Files(ctx context.Context, owner, purpose string, page Page, claim *allowance.Claim) (dialect.Object, error) {
	afterKey := ""
	if page.After != "" {
		if !strings.HasPrefix(page.After, filePrefix) {
			return nil, notFound(fileKind, page.After)
		}
		afterKey = fileKey(owner, page.After)
	}
	return s.list(ctx, fileKind, owner, page, afterKey, claim.Produce, func(record store.Record) (dialect.Object, error) {
		var file File
		if err := record.Decode(&file); err != nil || file.hasExpired() || file.Purpose != cmp.Or(purpose, file.Purpose) {
			return nil, err
		}
		return file.Object(), nil
	})
}

// DeleteFile removes a file. A batch that has not ended keeps its content until it does.
func (s *Service) DeleteFile(ctx context.Context, owner, id string) error {
	file, err := s.File(ctx, owner, id)
	if err != nil {
		return err
	}
	if err := s.store.Delete(ctx, fileKey(owner, id)); err != nil {
		return err
	}
	s.dropIfUnused(ctx, owner, id, file.Content)
	return nil
}

// dropIfUnused removes the content of a file that has no record, unless a batch needs it. If it cannot tell, a sweep will.
func (s *Service) dropIfUnused(ctx context.Context, owner, id string, content store.Content) {
	if _, err := s.store.Get(ctx, fileKey(owner, id)); !errors.Is(err, store.ErrNotFound) || len(content) == 0 {
		return
	}
	isUsed := false
	_, err := each(ctx, s, keyOf(batchKind, owner, "*", "*"), 0, func(_ store.Record, b *Batch) {
		isUsed = isUsed || slices.Contains(b.needs(), content[0])
	})
	if err == nil && !isUsed {
		s.store.Drop(ctx, content)
	}
}
