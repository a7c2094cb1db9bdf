package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/batches"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// formBytes bounds all of an upload but the file's content. Package multipart alone would keep headers of 10 MiB.
const formBytes = 16 << 10

func isUpload(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Path == "/v1/files" }

// form is the fields of an upload.
type form struct {
	hasFile       bool
	name, purpose string
	expiresAfter  batches.Lifetime
	warnings      []string
}

func (s *Server) uploadFile(w http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return nil, client.ErrInvalidJob.Withf("the body must be multipart/form-data, with the fields file and purpose")
	}
	tooLarge := dialect.Failure{
		Status: http.StatusRequestEntityTooLarge, Code: "file_too_large",
		Message: fmt.Sprintf("the file has more than %d bytes: split it", s.limits.fileBytes),
	}
	if r.ContentLength > s.limits.fileBytes+formBytes {
		return nil, tooLarge
	}
	if refusal := r.claim.Bring(batches.TransferBytes); refusal != nil {
		return nil, refusal
	}
	upload, err := r.service.NewUpload(r.Context(), r.owner, r.ContentLength)
	if err != nil {
		return nil, err
	}
	defer upload.Close()
	paced := &pacedBody{Reader: r.Body, control: http.NewResponseController(w), pace: intake.NewPace(s.limits.body)}
	f, err := readForm(paced, parameters["boundary"], upload, s.limits.fileBytes)
	switch {
	case upload.Err() != nil:
		return nil, upload.Err()
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, tooLarge
	case err != nil:
		return nil, client.ErrInvalidJob.Withf("cannot read the upload: %v", err)
	case !f.hasFile:
		return nil, client.ErrInvalidJob.Withf("file is missing")
	}
	file, err := upload.Finish(r.Context(), f.name, f.purpose, f.expiresAfter)
	if err != nil {
		return nil, err
	}
	return dialect.WithWarnings(file.Object(), f.warnings), nil
}

// readForm copies the file to content as it arrives. Clients send the other fields before it or after it.
func readForm(body io.Reader, boundary string, content io.Writer, maxBytes int64) (f form, err error) {
	rest := &io.LimitedReader{R: body, N: formBytes}
	for parts := multipart.NewReader(rest, boundary); err == nil; {
		var part *multipart.Part
		part, err = parts.NextPart()
		switch {
		case err == io.EOF: //nolint:errorlint // a body that is cut off gives a wrapped one
			return f, nil
		case err != nil:
		case part.FormName() != "file":
			err = f.readField(part)
		case f.hasFile:
			return f, errors.New("it has two files; upload one at a time")
		default:
			f.hasFile, f.name, rest.N = true, cmp.Or(part.FileName(), "file"), math.MaxInt64
			_, err = io.Copy(content, http.MaxBytesReader(nil, part, maxBytes))
			rest.N = formBytes
		}
	}
	if rest.N == 0 {
		return f, fmt.Errorf("it has more than %d bytes beside the field file", formBytes)
	}
	return f, err
}

func (f *form) readField(part *multipart.Part) error {
	value, err := io.ReadAll(part)
	if err != nil {
		return err
	}
	switch name := part.FormName(); name {
	case "purpose":
		f.purpose = string(value)
	case "expires_after[anchor]", "expires_after.anchor":
		f.expiresAfter.Anchor = string(value)
	case "expires_after[seconds]", "expires_after.seconds":
		if f.expiresAfter.Seconds, err = strconv.ParseInt(string(value), 10, 64); err != nil {
			return fmt.Errorf("%s must be a whole number (found %.40q)", name, value)
		}
	default:
		f.warnings = append(f.warnings, fmt.Sprintf("the field %.60q is unknown, and was ignored", name))
	}
	return nil
}

func getFile(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	file, err := r.service.File(r.Context(), r.owner, r.PathValue("id"))
	return file.Object(), err
}

func listFiles(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	page, err := r.page(10_000, 10_000) // as OpenAI has them
	if err != nil {
		return nil, err
	}
	return r.service.Files(r.Context(), r.owner, r.URL.Query().Get("purpose"), page, r.claim)
}

func deleteFile(_ http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	id := r.PathValue("id")
	return dialect.Object{"id": id, "object": "file", "deleted": true}, r.service.DeleteFile(r.Context(), r.owner, id)
}

// downloadFile sends a file as bytes that no browser would show or run.
func (s *Server) downloadFile(w http.ResponseWriter, r ownedRequest) (dialect.Object, error) {
	file, err := r.service.File(r.Context(), r.owner, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	if refusal := r.claim.Bring(batches.TransferBytes); refusal != nil {
		return nil, refusal
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": file.Name}))
	w.Header().Set("Content-Length", strconv.FormatInt(file.Content.SizeBytes(), 10))
	written, err := io.Copy(timedWriter{w, s.limits.write}, r.service.Read(r.Context(), file))
	if err != nil && written > 0 {
		panic(http.ErrAbortHandler) // net/http's way to cut an answer off, so that it does not look whole
	}
	if err != nil {
		w.Header().Del("Content-Disposition")
	}
	return nil, err
}

// timedWriter gives each write the time that a whole answer has otherwise.
type timedWriter struct {
	w       http.ResponseWriter
	timeout time.Duration
}

func (t timedWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(t.w).SetWriteDeadline(time.Now().Add(t.timeout)) // or else the write fails too
	return t.w.Write(data)
}
