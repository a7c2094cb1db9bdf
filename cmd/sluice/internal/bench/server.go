package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

const (
	maxEventBytes = 1 << 20
	maxStatsBytes = 64 << 20
)

// Server runs jobs on any server with OpenAI's API.
type Server struct {
	base, key, model string
	reportsCached    atomic.Bool
}

// NewServer takes an address with or without /v1. Without a model's name, it asks the server for its first.
func NewServer(ctx context.Context, address, key, model string) (*Server, error) {
	base, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, errors.New("write --url like http://127.0.0.1:8000")
	}
	base.Path = cmp.Or(base.Path, "/v1")
	s := &Server{base: base.String(), key: key, model: model}
	if model != "" {
		return s, nil
	}
	body, err := s.request(ctx, http.MethodGet, "/models", nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list struct{ Data []struct{ ID string } }
	if json.NewDecoder(io.LimitReader(body, maxEventBytes)).Decode(&list) != nil || len(list.Data) == 0 {
		return nil, errors.New("the server lists no model: name one with --served-model")
	}
	s.model = list.Data[0].ID
	return s, nil
}

// ReportsCached reports whether an answer has said how many of its prompt's tokens were cached.
func (s *Server) ReportsCached() bool { return s.reportsCached.Load() }

// Stats returns the summary of a server that is Sluice.
func (s *Server) Stats(ctx context.Context) (summary metrics.Summary, err error) {
	body, err := s.request(ctx, http.MethodGet, "/stats", nil)
	if err != nil {
		return summary, err
	}
	defer body.Close()
	err = json.NewDecoder(io.LimitReader(body, maxStatsBytes)).Decode(&summary)
	return summary, err
}

func (s *Server) request(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if s.key != "" {
		request.Header.Set("Authorization", "Bearer "+s.key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // the status is enough
		return nil, fmt.Errorf("%s answered with status %d: %q", request.URL.Redacted(), response.StatusCode, bytes.TrimSpace(text))
	}
	return response.Body, nil
}

// Run streams a job. Its deltas and result have text, and no token ids.
func (s *Server) Run(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
	path, request, err := s.translate(job)
	if err != nil {
		return protocol.Failure(job.ID, err)
	}
	body, err := s.request(ctx, http.MethodPost, path, request)
	if err != nil {
		return protocol.Failure(job.ID, err)
	}
	defer body.Close()
	result := client.Result{Model: s.model}
	if err := s.read(body, &result, onDelta); err != nil {
		return protocol.Failure(job.ID, err)
	}
	return result
}

// translate makes a request of a job, whose fields already have OpenAI's names.
func (s *Server) translate(job client.Job) (path string, body []byte, err error) {
	path = "/completions"
	if !job.Raw && len(job.Prompt.Tokens) == 0 {
		path = "/chat/completions"
		if job.Messages == nil {
			job.Messages, job.Prompt = []client.Message{{Role: "user", Content: job.Prompt.Text}}, client.Prompt{}
		}
	}
	job.ID, job.Raw, job.Logprobs = "", false, nil
	body, err = wire.Marshal(struct {
		client.Job
		Model   string          `json:"model"`
		Options map[string]bool `json:"stream_options"`
	}{job, s.model, map[string]bool{"include_usage": true}})
	return path, body, err
}

type serverEvent struct {
	Choices []struct {
		Text  string
		Delta struct {
			Content, Reasoning string
			ReasoningContent   string `json:"reasoning_content"`
		}
		FinishReason string `json:"finish_reason"`
	}
	Usage *struct {
		client.Usage
		Details struct {
			CachedTokens *int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Error any
}

func (s *Server) read(body io.Reader, result *client.Result, onDelta func(client.Delta) error) error {
	var whole strings.Builder
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if !isData || string(bytes.TrimSpace(data)) == "[DONE]" {
			continue
		}
		var event serverEvent
		if err := json.Unmarshal(data, &event); err != nil || event.Error != nil {
			return fmt.Errorf("the server sent %.500q", data)
		}
		for _, choice := range event.Choices {
			result.FinishReason = cmp.Or(choice.FinishReason, result.FinishReason)
			text := cmp.Or(choice.Delta.ReasoningContent, choice.Delta.Reasoning) + choice.Delta.Content + choice.Text
			if text != "" {
				whole.WriteString(text)
				if err := onDelta(client.Delta{Text: text}); err != nil {
					return err
				}
			}
		}
		if event.Usage != nil {
			result.Usage = &event.Usage.Usage
			if cached := event.Usage.Details.CachedTokens; cached != nil {
				result.Usage.CachedTokens = *cached
				s.reportsCached.Store(true)
			}
		}
	}
	result.Text = whole.String()
	if lines.Err() == nil && (result.FinishReason == "" || result.Usage == nil) {
		return errors.New("the stream ended without a finish_reason and usage: the server must support stream_options.include_usage")
	}
	return lines.Err()
}
