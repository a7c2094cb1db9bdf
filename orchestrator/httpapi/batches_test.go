package httpapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/client"
)

func TestBadLinesFailAndTheOthersRun(t *testing.T) {
	r := newQueueRig(t)
	f := r.front(Config{})
	c := f.caller("key")
	params := batchOf(c.upload(line("inv/1.pdf", "one", "") + "\n" +
		"id,text\n" +
		line("two", "b", `,"n":2`) +
		line("hot", "c", `,"temperature":-1`) +
		line("inv/1.pdf", "again", "") +
		line("long", "fail", "") +
		`{"custom_id":"other","url":"/v1/completions","body":{"prompt":"a"}}` + "\r\n" +
		strings.TrimSpace(line("last", "d", ""))))
	params.Metadata = map[string]string{`"night"`: "1"}
	created := must(c.Batches.New(t.Context(), params, option.WithJSONSet("colour", 1)))
	if created.Status != "validating" || created.Object != "batch" || !strings.Contains(created.RawJSON(), `\"colour\" is unknown`) {
		t.Errorf("got %s", created.RawJSON())
	}
	b := c.ended(created.ID, "completed", 3, 5)
	c.expectOutcomes(b.OutputFileID, "inv/1.pdf=one two=b=b last=d")
	c.expectOutcomes(b.ErrorFileID, "<nil>@3:invalid_job hot@5:invalid_job inv/1.pdf@6:invalid_job long@7:context_length_exceeded "+
		"other@8:invalid_job")
	if b.Metadata[`"night"`] != "1" || b.InProgressAt == 0 || b.FinalizingAt == 0 || b.ExpiresAt != 0 || b.InputFileID != params.InputFileID {
		t.Errorf("got %s", b.RawJSON())
	}
	if output := must(c.Files.Get(t.Context(), b.OutputFileID)); output.Purpose != "batch_output" || output.Bytes != int64(len(c.download(output.ID))) {
		t.Errorf("got %s", output.RawJSON())
	}
	r.refused(errorOf(c.Batches.Cancel(t.Context(), b.ID)), 400, "completed already")
	r.refused(errorOf(c.Batches.New(t.Context(), batchOf(b.OutputFileID))), 400, "a batch's output")
	if _, err := client.New(r.conn, "").BatchStatus(t.Context(), b.ID); !errors.Is(err, client.ErrUnknownBatch) {
		t.Errorf("the queue still has the batch: %v", err)
	}
	r.eventually("only connections hold memory", func() bool {
		usedBytes, _ := f.Allowance().Bytes()
		return usedBytes%connectionBytes == 0
	})
}

func TestAFileThatCannotRunFailsItsBatch(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	for text, mention := range map[string]string{
		"": "no requests", " \r\n\n": "no requests", lines("a") + "caf\xe9\n": "line 2 is not UTF-8",
		strings.Repeat("x\n", 100_001): "more than 100000 requests",
	} {
		b := c.ended(c.start(text).ID, "failed", 0, 0)
		if len(b.Errors.Data) != 1 || !strings.Contains(b.Errors.Data[0].Message, mention) || b.OutputFileID+b.ErrorFileID != "" {
			t.Errorf("%.20q gave %s", text, b.RawJSON())
		}
	}
	if len(r.ran()) > 0 {
		t.Errorf("%v ran", r.ran())
	}
}

func TestABatchThatTheQueueCouldNeverHoldFails(t *testing.T) {
	r := newQueueRig(t)
	f := r.front(Config{})
	f.Allowance().Resize(4 << 20)
	var text strings.Builder
	for i := range 400 {
		text.WriteString(line(fmt.Sprint(i), "Hi", `, "n": 100`))
	}
	c := f.caller("key")
	batch := c.ended(c.start(text.String()).ID, openai.BatchStatusFailed, 0, 0)
	if got := batch.Errors.Data[0].Message; !strings.Contains(got, "40000 answers") || len(r.ran()) > 0 {
		t.Errorf("%d jobs ran, and the error is %q", len(r.ran()), got)
	}
}

func TestAFileRunsAsPeopleSaveIt(t *testing.T) {
	c := newQueueRig(t).front(Config{}).caller("key")
	clean := lines("é", "b")
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))
	for _, text := range []string{"\ufeff" + windows, utf16, "\n" + clean + "\n\n"} {
		b := c.ended(c.start(text).ID, "completed", 2, 0)
		c.expectOutcomes(b.OutputFileID, "1=é 2=b")
		if c.download(b.InputFileID) != text || b.ErrorFileID != "" {
			t.Errorf("%q has changed, or gave %s", text, b.RawJSON())
		}
	}
}

// halfway starts a batch whose second request waits, and returns once the queue has answered the others.
func (c caller) halfway() *openai.Batch {
	id := c.start(lines("a", "wait", "c")).ID
	return c.until(id, "only one job waits", func(b *openai.Batch) bool {
		status, _ := client.New(c.conn, "").BatchStatus(c.Context(), id)
		return b.Status == "in_progress" && b.RequestCounts.Completed == 1 && status.Answered == 2 && len(c.ran()) == 3
	})
}

func TestACancelledBatchGivesTheResultsThatItHas(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	id := c.halfway().ID
	if b := must(c.Batches.Cancel(t.Context(), id)); b.Status != "cancelling" || b.CancellingAt == 0 {
		t.Errorf("got %s", b.RawJSON())
	}
	b := c.ended(id, "cancelled", 2, 1)
	c.expectOutcomes(b.OutputFileID, "1=a 3=c")
	c.expectOutcomes(b.ErrorFileID, "2@2:batch_cancelled")
	if again := must(c.Batches.Cancel(t.Context(), id)); again.RawJSON() != b.RawJSON() || len(b.Errors.Data) > 0 {
		t.Errorf("got %s after %s", again.RawJSON(), b.RawJSON())
	}
}

func TestTheOperatorEndsABatch(t *testing.T) {
	for name, want := range map[string]string{"cancel": "1=a 3=c", "forget": "1=a"} {
		t.Run(name, func(t *testing.T) {
			r := newQueueRig(t)
			first := r.front(Config{})
			id := first.caller("key").halfway().ID
			operate := client.New(r.conn, "").CancelBatch
			if name == "forget" {
				operate = client.New(r.conn, "").ForgetBatch
				first.service.Close() // the next runner must not send the jobs again
			}
			must(operate(t.Context(), id))
			c, completed := r.front(Config{}).caller("key"), int64(strings.Count(want, "="))
			b := c.ended(id, "cancelled", completed, 3-completed)
			c.expectOutcomes(b.OutputFileID, want)
			if len(b.Errors.Data) != 1 || b.Errors.Data[0].Code != "cancelled_by_operator" || len(r.ran()) != 3 {
				t.Errorf("%d jobs ran for %s", len(r.ran()), b.RawJSON())
			}
		})
	}
}

func TestAnotherOrchestratorTakesOver(t *testing.T) {
	r := newQueueRig(t)
	first := r.front(Config{})
	b := first.caller("key").halfway()
	c := r.front(Config{}).caller("key")
	must(c.Files.Delete(t.Context(), b.InputFileID))

	first.Close() // which hands the waiting job back at once
	first.conn.Close()
	close(r.gate)
	b = c.ended(b.ID, "completed", 3, 0)
	c.expectOutcomes(b.OutputFileID, "1=a 2=wait 3=c")
	must(c.Files.Delete(t.Context(), b.OutputFileID))
	r.eventually("no content is left", func() bool { return must(r.stream("sluice-files")).CachedInfo().State.Msgs == 0 })
}

func TestResultsThatTheQueueLostAreMadeAgain(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	id := c.halfway().ID
	must(0, must(r.stream("KV_sluice-results")).Purge(t.Context()))
	close(r.gate)
	b := c.ended(id, "completed", 3, 0)
	c.expectOutcomes(b.OutputFileID, "1=a 2=wait 3=c")
	if len(r.ran()) != 4 || len(b.Errors.Data) > 0 {
		t.Errorf("%d jobs ran for %s", len(r.ran()), b.RawJSON())
	}
}

func TestABatchWaitsForRoomForItsOutput(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	other := c.upload(strings.Repeat("x", 1<<20))
	config := must(r.stream("sluice-files")).CachedInfo().Config
	config.MaxBytes = 3 << 19
	must(must(jetstream.New(r.conn)).UpdateStream(t.Context(), config))
	r.refused(errorOf(c.tryUpload(strings.Repeat("x", 200<<10))), 429, "storage_full")

	id := c.start(lines("a", "large")).ID
	c.until(id, "the batch says why it waits", func(b *openai.Batch) bool {
		return b.Status == "in_progress" && strings.Contains(b.Errors.RawJSON(), "is full")
	})
	must(c.Files.Delete(t.Context(), other))
	b := c.ended(id, "completed", 2, 0)
	c.expectOutcomes(b.OutputFileID, "1=a 2=xxxxxxxx")
}

func TestBatchesShareNothing(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	announced := must(r.conn.SubscribeSync("sluice.results.>"))
	var ids []string
	for range 2 {
		ids = append(ids, c.ended(c.start(lines("a", "b")+line("3", "c", `,"cache_salt":"s"`)).ID, "completed", 3, 0).ID)
	}
	salts := map[string]int{}
	for _, job := range r.ran() {
		salts[job.CacheSalt]++
	}
	if len(salts) != 4 || salts[""]+salts["s"] > 0 {
		t.Errorf("the salts are %v", salts)
	}
	if count, _, _ := announced.Pending(); count > 0 {
		t.Errorf("%d results were announced", count)
	}
	if stats := string(must(r.conn.RequestWithContext(t.Context(), "sluice.stats", nil)).Data); strings.Contains(stats, ids[1]) {
		t.Errorf("the statistics name the batch: %s", stats)
	}
}

func TestListsOfBatchesHavePages(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	var made, listed []string
	for file := c.upload(lines("a")); len(made) < 21; { // more than run at once
		made = append(made, must(c.Batches.New(t.Context(), batchOf(file))).ID)
	}
	slices.Reverse(made)
	for pages := c.Batches.ListAutoPaging(t.Context(), openai.BatchListParams{Limit: openai.Int(8)}); pages.Next(); {
		listed = append(listed, c.ended(pages.Current().ID, "completed", 1, 0).ID)
	}
	first := must(c.Batches.List(t.Context(), openai.BatchListParams{}))
	if !slices.Equal(listed, made) || len(first.Data) != 20 || !first.HasMore ||
		!strings.Contains(first.RawJSON(), fmt.Sprintf(`"first_id":%q,"has_more":true,"last_id":%q`, made[0], made[19])) {
		t.Errorf("got %v, want %v, and a first page of %d", listed, made, len(first.Data))
	}
	r.refused(errorOf(c.Batches.List(t.Context(), openai.BatchListParams{Limit: openai.Int(101)})), 400, "limit must be from 1 to 100")
	r.refused(errorOf(c.Batches.List(t.Context(), openai.BatchListParams{After: openai.String("batch_x")})), 404, "no batch")
}

func TestABadBatchIsRefusedByName(t *testing.T) {
	r := newQueueRig(t)
	c := r.front(Config{}).caller("key")
	params := batchOf(c.upload(lines("a")))
	for field, value := range map[string]any{
		"endpoint": "/v1/moderations", "completion_window": "soon", "input_file_id": "", "metadata": map[string]string{"k": strings.Repeat("v", 513)},
		"output_expires_after.seconds": 5, "output_expires_after.anchor": "now",
	} {
		r.refused(errorOf(c.Batches.New(t.Context(), params, option.WithJSONSet(field, value))), 400, `"param":"`+field)
	}
	r.refused(errorOf(c.Batches.New(t.Context(), batchOf("*"))), 404, "no file")

	params.OutputExpiresAfter.Seconds = 3600
	b := c.ended(must(c.Batches.New(t.Context(), params)).ID, "completed", 1, 0)
	if output := must(c.Files.Get(t.Context(), b.OutputFileID)); output.ExpiresAt-output.CreatedAt != 3600 {
		t.Errorf("got %s", output.RawJSON())
	}
}
