//go:build integration && linux

package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
)

func postFor[T any](t *testing.T, url string, body any) (reply T) {
	t.Helper()
	encoded, err := json.Marshal(body)
	check(t, err)
	text := postJSON(t, url, string(encoded))
	if err := json.Unmarshal([]byte(text), &reply); err != nil || strings.Contains(text, `"error":{`) {
		t.Fatalf("%s: %.500s (%v)", url, text, err)
	}
	return reply
}

func pictureJob(picture []byte) client.Job {
	return client.Job{
		Messages:  []client.Message{{Role: "user", Content: "Before. After?", Images: []client.Image{{Data: picture, At: len("Before.")}}}},
		MaxTokens: new(12), Temperature: new(0.0),
	}
}

func TestEveryAPIShowsTheModelTheSamePicture(t *testing.T) {
	model, picture := testmodel.Seeing(t, "qwen3_5_moe"), testmodel.PNG(t, 60, 40, 1)
	url, data := serveModel(t, model), base64.StdEncoding.EncodeToString(picture)
	inResult := pictureJob(picture)
	inResult.Messages[0].Role, inResult.Messages[0].ToolCallID = "tool", "c"
	inResult.Messages = slices.Insert(inResult.Messages, 0, client.Message{Role: "user", Content: "Look"}, client.Message{
		Role: "assistant", ToolCalls: []byte(`[{"id":"c","type":"function","function":{"name":"look","arguments":"{}"}}]`),
	})
	wants := []client.Result{postFor[client.Result](t, url+"/v1/jobs", pictureJob(picture)), postFor[client.Result](t, url+"/v1/jobs", inResult)}

	for _, api := range []struct {
		route, countRoute, limit, list, text, image string
		histories                                   [2]string
	}{
		{"/v1/chat/completions", "/tokenize", "max_tokens", "messages", "text", `{"type":"image_url","image_url":{"url":"URL"}}`, [2]string{
			`{"role":"user","content":PARTS}`,
			`{"role":"user","content":"Look"},{"role":"assistant","tool_calls":[{"id":"c","type":"function",
				"function":{"name":"look","arguments":"{}"}}]},{"role":"tool","tool_call_id":"c","content":PARTS}`}},
		{"/v1/responses", "/v1/responses/input_tokens", "max_output_tokens", "input", "input_text",
			`{"type":"input_image","image_url":"URL","detail":"auto"}`, [2]string{
				`{"role":"user","content":PARTS}`,
				`{"role":"user","content":"Look"},{"type":"function_call","call_id":"c","name":"look","arguments":"{}"},
					{"type":"function_call_output","call_id":"c","output":PARTS}`}},
		{"/v1/messages", "/v1/messages/count_tokens", "max_tokens", "messages", "text", `{"type":"image","source":SOURCE}`, [2]string{
			`{"role":"user","content":PARTS}`,
			`{"role":"user","content":"Look"},{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"look","input":{}}]},
				{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":PARTS}]}`}},
	} {
		parts := fmt.Sprintf(`[{"type":%q,"text":"Before."},%s,{"type":%[1]q,"text":" After?"}]`, api.text, api.image)
		for i, history := range api.histories {
			fields := fmt.Sprintf(`"model":"any",%q:[%s]`, api.list, strings.Replace(history, "PARTS", parts, 1))
			inline := strings.NewReplacer("URL", "data:image/png;base64,"+data,
				"SOURCE", `{"type":"base64","media_type":"image/png","data":"`+data+`"}`).Replace(fields)
			text, _ := json.Marshal(wants[i].Text)
			if got := postJSON(t, url+api.route, fmt.Sprintf(`{%s,"temperature":0,%q:12}`, inline, api.limit)); len(text) < 5 ||
				!strings.Contains(got, string(text)) {
				t.Errorf("%s, history %d: got %s, want the text %s", api.route, i, got, text)
			}
			got, tokens := postJSON(t, url+api.countRoute, "{"+inline+"}"), wants[i].Usage.PromptTokens
			if !strings.Contains(got, fmt.Sprintf(`"input_tokens":%d`, tokens)) && !strings.Contains(got, fmt.Sprintf(`"count":%d`, tokens)) {
				t.Errorf("%s, history %d: got %.200s, want %d tokens", api.countRoute, i, got, tokens)
			}
			linked := strings.NewReplacer("URL", url+"/a.png", "SOURCE", `{"type":"url","url":"`+url+`/a.png"}`).Replace(fields)
			if got := postJSON(t, url+api.route, fmt.Sprintf(`{%s,%q:12}`, linked, api.limit)); !strings.Contains(got, "url is a URL") {
				t.Errorf("%s, history %d: a URL gives %s", api.route, i, got)
			}
		}
	}
	bare := `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"` + data + `"}}]}]}`
	if got := postJSON(t, url+"/v1/chat/completions", bare); !strings.Contains(got, "url is bare base64") {
		t.Errorf("base64 without data: gives %s", got)
	}
	if _, series := get(t, url+"/metrics", ""); !strings.Contains(series, "sluice_images_total 8\n") ||
		!strings.Contains(series, "sluice_image_pixels_total 19200\n") {
		t.Error("Prometheus does not count 8 images of 2,400 pixels")
	}

	path, job := filepath.Join(t.TempDir(), "a.png"), pictureJob(picture)
	check(t, os.WriteFile(path, picture, 0o600))
	job.Messages[0].Images[0].At = 0
	got := sluice(t, "run", "-m", model, "--image", path, "--temperature=0", "-n=12", "--json", job.Messages[0].Content).results(t, 0)
	sameAnswer(t, got[0], postFor[client.Result](t, url+"/v1/jobs", job))
	if got := sluice(t, "run", "-m", model, "--image", url+"/a.png", "Hi"); got.status == 0 || !strings.Contains(got.stderr, "is a URL") {
		t.Errorf("--image with a URL gives %+v", got)
	}
}

func TestEncodeInAWorkerOfItsOwn(t *testing.T) {
	model, f := testmodel.Seeing(t, "gemma4_moe"), startFleet(t, "")
	job, url := pictureJob(testmodel.PNG(t, 60, 40, 1)), serveModel(t, model)
	want := postFor[client.Result](t, url+"/v1/jobs", job)
	f.model = model
	f.start(orchestratorRole)
	f.start("prefill")
	f.start("decode,postprocess")
	_, err := f.client.Submit(t.Context(), client.Job{Prompt: client.Prompt{Text: "No encoder is needed"}, MaxTokens: new(2)})
	check(t, err)

	// The first worker dies when the job is bound to it, and has not begun.
	first := f.start("encode")
	eventually(t, "the encoder is known", func() bool { return len(f.summary().Workers) == 4 })
	first.signal(syscall.SIGSTOP)
	answered := make(chan client.Result, 1)
	go func() {
		result, _ := f.client.Submit(t.Context(), job) // the result has the error too
		answered <- result
	}()
	eventually(t, "the job is bound", func() bool { return f.summary().Running == 1 })
	first.kill()
	f.start("encode")
	got := <-answered
	sameAnswer(t, got, want)
	if edge := got.Stats.Edges[0]; got.Stats.E2E.Retries == 0 || edge.FromStage != 3 || edge.Transport != "shm" || edge.SizeBytes == 0 {
		t.Errorf("%d retries, and the edge %+v", got.Stats.E2E.Retries, edge)
	}
}

func TestEmbeddingsAndScoresAreTheSameByEveryWayIn(t *testing.T) {
	embedder, reranker := testmodel.GGUF(t, "encoders/bert", "bf16"), testmodel.GGUF(t, "encoders/reranker", "bf16")
	server := background(t, command(t, "serve", "-m", testmodel.GGUF(t, "moe", "q8_0"), "-m", "e="+embedder, "-m", "r="+reranker))
	server.awaitServing()
	url, pipeline, sdk := server.url("http"), client.New(connect(t, server.url("nats")), ""), goClient(server.url("http"))

	texts, job := make([]string, 2048), client.Job{Embed: &client.Embedding{}}
	for i := range texts {
		texts[i] = fmt.Sprint("the text number ", i)
		job.Embed.Input = append(job.Embed.Input, client.Prompt{Text: texts[i]})
	}
	want, err := pipeline.Submit(t.Context(), job) // which is too large for one message
	check(t, err)
	plain, err := sdk.Embeddings.New(t.Context(), openai.EmbeddingNewParams{
		Model: "text-embedding-3-small", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts},
	})
	check(t, err)
	packed := postFor[struct{ Data []struct{ Embedding []byte } }](t, url+"/v1/embeddings",
		map[string]any{"input": texts, "encoding_format": "base64"})
	if plain.Model != "e" || len(want.Embeddings) != len(texts) || int(plain.Usage.PromptTokens) != want.Usage.PromptTokens {
		t.Fatalf("got the model %s, %+v and %d vectors", plain.Model, plain.Usage, len(want.Embeddings))
	}
	for i, vector := range want.Embeddings {
		isSame := slices.EqualFunc(plain.Data[i].Embedding, vector, func(a float64, b float32) bool { return float32(a) == b })
		if !isSame || !slices.Equal(packed.Data[i].Embedding, floats.Append(nil, vector)) {
			t.Fatalf("vector %d differs over HTTP", i)
		}
	}

	scored, err := pipeline.Submit(t.Context(), client.Job{Rerank: &client.Ranking{Query: "Which?", Documents: texts[:9]}})
	check(t, err)
	ranked := postFor[reranked](t, url+"/v1/rerank", map[string]any{"query": "Which?", "documents": texts[:9], "top_n": 2, "return_documents": true})
	best := slices.Index(scored.Scores, slices.Max(scored.Scores))
	if r := ranked.Results; len(r) != 2 || r[0].Index != best || r[0].Logit != scored.Scores[best] || r[0].Document.Text != texts[best] {
		t.Errorf("got %+v for the scores %v", r, scored.Scores)
	}

	vector, _ := json.Marshal(want.Embeddings[1])
	line := `{"custom_id":"a","url":"/v1/embeddings","body":{"model":"e","input":"the text number 1"}}` + "\n"
	file, err := sdk.Files.New(t.Context(), openai.FileNewParams{File: strings.NewReader(line), Purpose: "batch"})
	check(t, err)
	batch, err := sdk.Batches.New(t.Context(), openai.BatchNewParams{InputFileID: file.ID, Endpoint: "/v1/embeddings", CompletionWindow: "24h"})
	check(t, err)
	eventually(t, "the batch ends", func() bool {
		batch, err = sdk.Batches.Get(t.Context(), batch.ID)
		return err == nil && batch.Status == "completed"
	})
	response, err := sdk.Files.Content(t.Context(), batch.OutputFileID)
	check(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	check(t, err)
	jobs := line + `{"id":"b","embed":{"input":"the text number 1"}}` + "\n"
	for way, got := range map[string]string{
		"/v1/batches": strings.Repeat(string(content), 2),
		"the queue":   finish(t, command(t, "submit", "--nats", server.url("nats"), "--queue", "--batch=b", "--jobs=-"), jobs).succeeded(t),
		"run":         finish(t, command(t, "run", "-m", embedder, "--brief", "--temperature=0", "--jobs=-"), jobs).succeeded(t),
	} {
		if strings.Count(got, string(vector)) != 2 {
			t.Errorf("%s gives %s, want %s in each line", way, got, vector)
		}
	}

	streamed, err := pipeline.Stream(t.Context(), embedOf(texts[1]), func(client.Delta) error { return errors.New("vectors come whole") })
	if err != nil || !reflect.DeepEqual(streamed.Embeddings, want.Embeddings[1:2]) {
		t.Errorf("a streamed job gives %v", err)
	}
}

func embedOf(text string) client.Job {
	return client.Job{Embed: &client.Embedding{Input: []client.Prompt{{Text: text}}}}
}

type reranked struct {
	Results []struct {
		Index    int
		Logit    float32
		Score    float64 `json:"relevance_score"`
		Document struct{ Text string }
	}
}

func TestAWorkerThatOnlyEncodesKeepsToItsMemory(t *testing.T) {
	f := startFleet(t, "")
	f.model = testmodel.Seeing(t, "gemma4_moe")
	m := f.start("encode") // with --memory 512M
	_, series := get(t, m.url("http")+"/metrics", "")
	limit, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^go_gc_gomemlimit_bytes (\S+)`).FindStringSubmatch(series)[1], 64)
	if err != nil || limit > 256<<20 {
		t.Errorf("the heap's limit is %v (%v)", limit, err)
	}
	got := sluice(t, "worker", "--model", f.model, "--stage", "encode", "--memory", "200M", "--nats", f.natsURL)
	if got.status == 0 || !strings.Contains(got.stderr, "is too small") {
		t.Errorf("too little memory gives %+v", got)
	}
}

func TestCoheresSecondRerankRoute(t *testing.T) {
	url := serveModel(t, testmodel.GGUF(t, "encoders/reranker", "bf16"))
	documents := []string{"a short one", strings.Repeat("a long one ", 1000)}
	want := postFor[reranked](t, url+"/v1/rerank", map[string]any{"query": "Which?", "documents": documents, "truncate": true})
	request := map[string]any{"model": "rerank-v3.5", "query": "Which?", "documents": documents, "top_n": nil, "priority": 0}
	for _, limit := range []any{nil, 4096} {
		request["max_tokens_per_doc"] = limit
		got := postFor[struct {
			reranked
			Warnings []string
		}](t, url+"/v2/rerank", request)
		if len(got.Results) != 2 || !reflect.DeepEqual(got.reranked, want) || len(got.Warnings) != 1 {
			t.Errorf("with the limit %v, got %+v, want %+v and a warning of the cut", limit, got, want)
		}
	}
	score := func(document string, limit int) float32 {
		request := map[string]any{"query": "a", "documents": []string{document}, "max_tokens_per_doc": limit}
		return postFor[reranked](t, url+"/v2/rerank", request).Results[0].Logit
	}
	if cut, short, whole := score("a b c d", 2), score("a b", 0), score("a b c d", 0); cut != short || cut == whole {
		t.Errorf("the first two tokens score %v, alone %v, and with the others %v", cut, short, whole)
	}
	got := postJSON(t, url+"/v2/rerank", `{"query":"a","documents":["a"],"max_tokens_per_doc":-1}`)
	if !strings.Contains(got, `"max_tokens_per_doc must be`) {
		t.Errorf("a negative limit gives %s", got)
	}
}

func TestAServersOwnEmbedderTakesThePlaceOfAnEarlierOne(t *testing.T) {
	model, dataDir := testmodel.GGUF(t, "encoders/bert", "bf16"), t.TempDir()
	for _, name := range []string{"old", "new"} {
		server := background(t, command(t, "serve", "-m", name+"="+model, "--data-dir", dataDir))
		server.awaitServing()
		if got := postFor[struct{ Model string }](t, server.url("http")+"/v1/embeddings", map[string]any{"model": "ada", "input": "a"}); got.Model != name {
			t.Errorf("%s answers, want %s", got.Model, name)
		}
		conn := connect(t, server.url("nats"))
		js, err := jetstream.New(conn)
		check(t, err)
		names, err := js.Stream(t.Context(), "sluice-models")
		check(t, err)
		eventually(t, "the order is stored", func() bool {
			last, err := names.GetLastMsgForSubject(t.Context(), wire.Prefix("sluice").Internal("models.order-v1"))
			return err == nil && string(last.Data) == `{"embed":["`+name+`"]}`
		})
		heartbeats, err := conn.SubscribeSync(wire.Prefix("sluice").Workers())
		check(t, err)
		if beat, err := heartbeats.NextMsgWithContext(t.Context()); err != nil || !strings.Contains(string(beat.Data), `"vector_length":`) {
			t.Errorf("the worker does not announce the length of its vectors (%v)", err)
		}
		check(t, server.cmd.Process.Signal(syscall.SIGTERM))
		server.exitStatus()
	}
}
