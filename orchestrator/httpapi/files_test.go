package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sluice/sluice/internal/host/peer"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator"
)

func (c caller) fileIDs(params openai.FileListParams) (ids []string) {
	pages := c.Files.ListAutoPaging(c.Context(), params)
	for pages.Next() {
		ids = append(ids, pages.Current().ID)
	}
	must(0, pages.Err())
	return ids
}

func TestFilesComeAndGo(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	r.refused(errorOf(c.Files.Get(t.Context(), "file-1")), 404, "no file")
	if ids := c.fileIDs(openai.FileListParams{}); len(ids) > 0 || !errors.Is(errorOf(r.stream("sluice-records")), jetstream.ErrStreamNotFound) {
		t.Errorf("a list gave %v, or made a stream", ids)
	}
	text := strings.Repeat("\x00\xff<script>\r\n", 20_000)
	file := must(c.Files.New(t.Context(), openai.FileNewParams{
		File: openai.File(strings.NewReader(text), `é "1".html`, "text/html"), Purpose: "batch",
		ExpiresAfter: openai.FileNewParamsExpiresAfter{Seconds: 7200},
	}))
	if file.Bytes != int64(len(text)) || file.Filename != `é "1".html` || file.ExpiresAt-file.CreatedAt != 7200 || file.Object != "file" ||
		must(c.Files.Get(t.Context(), file.ID)).RawJSON() != file.RawJSON() {
		t.Errorf("got %s", file.RawJSON())
	}
	response := must(c.Files.Content(t.Context(), file.ID))
	defer response.Body.Close()
	if string(must(io.ReadAll(response.Body))) != text || response.Header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("the content has changed, or has %v", response.Header)
	}

	made := []string{file.ID, c.upload("b"), c.upload(""), c.upload("d")}
	if got := c.fileIDs(openai.FileListParams{Order: "asc", Limit: openai.Int(3)}); !slices.Equal(got, made) {
		t.Errorf("got %v, want %v", got, made)
	}
	if got := c.fileIDs(openai.FileListParams{Purpose: openai.String("batch_output")}); len(got) > 0 {
		t.Errorf("got %v as outputs", got)
	}
	var deleted []string
	for pages := c.Files.ListAutoPaging(t.Context(), openai.FileListParams{Limit: openai.Int(1)}); pages.Next(); {
		deleted = slices.Insert(deleted, 0, must(c.Files.Delete(t.Context(), pages.Current().ID)).ID)
	}
	if left := must(r.stream("sluice-files")).CachedInfo().State.Msgs; !slices.Equal(deleted, made) || left > 0 {
		t.Errorf("deleted %v of %v, and %d pieces are left", deleted, made, left)
	}
	r.refused(errorOf(c.Files.Delete(t.Context(), file.ID)), 404, "no file")
}

func TestAFileThatLostAPieceDoesNotLookWhole(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	id := c.upload(strings.Repeat(lines("a"), 2000))
	must(0, must(r.stream("sluice-files")).DeleteMsg(t.Context(), 2))
	response := must(c.Files.Content(t.Context(), id))
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the download ended with %v", err)
	}
	if b := c.ended(must(c.Batches.New(t.Context(), batchOf(id))).ID, "failed", 0, 0); b.Errors.Data[0].Code != "input_lost" {
		t.Errorf("got %s", b.RawJSON())
	}
}

func part(name, value string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
}

const formType, formEnd = "Content-Type: multipart/form-data; boundary=b", "--b--\r\n"

func TestABadUploadLeavesNothing(t *testing.T) {
	r := newQueueRig(t)
	f := r.front(Config{}, func(s *Server) { s.limits.bodyBytes, s.limits.fileBytes = 1000, 200<<10 })
	file, purpose := part("file", strings.Repeat("x", 200<<10)), part("purpose", "batch")
	upload := func(body string, status int, contains string) exchange {
		return exchange{line: "POST /v1/files", headers: formType, body: body, status: status, contains: contains}
	}
	checkAll(t, f.address, []exchange{
		{line: "POST /v1/files", body: "{}", status: 400, contains: "multipart/form-data"},
		{line: "POST /v1/files", headers: formType + "\nContent-Length: 999999", status: 413, contains: "more than 204800 bytes"},
		{line: "POST /v1/files", headers: formType + "\nOrigin: https://example.com", body: purpose + file + formEnd, status: 403},
		{line: "POST /v1/files", headers: formType + "\nOrigin: null", body: purpose + file + formEnd, status: 403},
		upload(purpose+part("file", strings.Repeat("x", 200<<10+1))+formEnd, 413, "file_too_large"),
		upload(purpose+formEnd, 400, "file is missing"),
		upload(file+formEnd, 400, "purpose must be batch"),
		upload(file+part("purpose", "fine-tune")+formEnd, 400, `"param":"purpose"`),
		upload(purpose+file+part("file", "b")+formEnd, 400, "two files"),
		upload(purpose+file, 400, "cannot read the upload"),
		upload(purpose+file+part("expires_after[seconds]", "1")+formEnd, 400, "expires_after.seconds must be from 3600"),
		upload(part("purpose", strings.Repeat("x", formBytes))+formEnd, 400, "beside the field file"),
	})
	r.eventually("nothing is left", func() bool { return must(r.stream("sluice-files")).CachedInfo().State.Msgs == 0 })
	upload(file+part("colour", "red")+purpose+formEnd, 200, `\"colour\" is unknown`).check(t, f.address)
}

func FuzzReadForm(f *testing.F) {
	f.Add(part("purpose", "batch") + part("file", "abc") + part("expires_after[seconds]", "3600") + formEnd)
	f.Fuzz(func(t *testing.T, body string) {
		var content bytes.Buffer
		form, err := readForm(strings.NewReader(body), "b", &content, 16)
		if content.Len() > 16 || err == nil && !form.hasFile && content.Len() > 0 {
			t.Errorf("got %+v with %q", form, &content)
		}
	})
}

func asUser(user peer.User, err error) func(*Server) {
	return func(s *Server) { s.userOf = func(_, _ net.Addr) (peer.User, error) { return user, err } }
}

func TestACallerSeesOnlyItsOwn(t *testing.T) {
	r := newQueueRig(t)
	open, withToken := r.front(Config{AllowedOrigins: []string{"*"}}), r.front(Config{Token: "none"}, asUser("", peer.ErrNoOwner))
	owner := open.caller("none")
	b := owner.ended(owner.start(lines("secret")).ID, "completed", 1, 0)
	for name, c := range map[string]caller{
		"another user with the same key": r.front(Config{}, asUser("1001", nil)).caller("none"),
		"another key":                    open.caller("other"),
		"a page of an allowed origin":    open.caller("none", option.WithHeader("Origin", "https://example.com")),
		"the token":                      withToken.caller("none"),
	} {
		ctx := t.Context()
		for _, err := range []error{
			errorOf(c.Files.Get(ctx, b.InputFileID)), errorOf(c.Files.Delete(ctx, b.InputFileID)), c.Get(ctx, "files/"+b.OutputFileID+"/content", nil, nil),
			errorOf(c.Batches.Get(ctx, b.ID)), errorOf(c.Batches.Cancel(ctx, b.ID)), errorOf(c.Batches.New(ctx, batchOf(b.InputFileID))),
		} {
			r.refused(err, 404, "not_found")
		}
		if len(c.fileIDs(openai.FileListParams{}))+len(must(c.Batches.List(ctx, openai.BatchListParams{})).Data) > 0 {
			t.Errorf("%s lists them", name)
		}
	}
	if ids := owner.fileIDs(openai.FileListParams{}); len(ids) != 2 {
		t.Errorf("the owner has %v", ids)
	}

	// A gateway has the token, and passes each person's key on.
	id := withToken.caller("none", option.WithHeader("X-Api-Key", "a")).upload("a")
	r.refused(errorOf(withToken.caller("none", option.WithHeader("X-Api-Key", "b")).Files.Get(t.Context(), id)), 404, "no file")
	r.refused(errorOf(r.front(Config{}, asUser("", peer.ErrNoOwner)).caller("none").tryUpload("a")), 403, "--token")
}

func TestWithoutJetStreamTheRoutesSayWhy(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	for _, queue := range []*orchestrator.QueueConfig{nil, {}} {
		o := must(orchestrator.Start(conn, orchestrator.Config{Stages: []orchestrator.Stage{{Name: "echo"}}, Queue: queue}))
		t.Cleanup(o.Close)
		checkAll(t, serveUntilTheEnd(t, must(Listen(Config{Address: "127.0.0.1:0", Token: "t", Orchestrator: o}))), []exchange{
			{line: "POST /v1/files", headers: formType + "\nX-Api-Key: t", body: formEnd, status: 503, contains: "turn JetStream on"},
			{line: "GET /v1/batches", headers: "X-Api-Key: t", status: 503, contains: "turn JetStream on"},
			{line: "GET /v1/batches/a", headers: "X-Api-Key: t", status: 503, contains: "X-Should-Retry: false"},
			{line: "GET /v1/files", status: 401},
		})
	}
}
