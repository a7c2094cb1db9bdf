package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
)

func TestAnotherServerIsMeasuredByItsOwnCountOfTokens(t *testing.T) {
	const text = "data:{\"choices\":[{\"delta\":{\"content\":\"two tokens\"}}]}\r\n\r\n"
	for ending, want := range map[string]string{
		`{"choices":[{"finish_reason":"length"}],"usage":{"prompt_tokens":9,"completion_tokens":4}}`: "4 tokens, cached <nil>",
		`{"choices":[{"finish_reason":"length"}]}`:                                                   "include_usage",
		`{"error":{"message":"out of memory"}}`:                                                      "out of memory",
	} {
		peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/chat/completions" || strings.Contains(string(body), "temperature") {
				t.Errorf("%s got %s", r.URL, body)
			}
			fmt.Fprint(w, ": comment\n\n", text, text, "data: ", ending, "\n\ndata: [DONE]\n\n")
		}))
		defer peer.Close()
		server, _ := NewServer(t.Context(), peer.URL+"/", "", "m")
		config := Config{
			Run: server.Run, ReportsCached: server.ReportsCached, Prompts: []client.Job{{Prompt: client.Prompt{Text: "Hi"}}},
			Tokens: 4, Concurrency: []int{1}, Repeats: 1,
		}
		var got string
		err := Measure(t.Context(), config, func(row Row) error {
			got = fmt.Sprint(row.Tokens, " tokens, cached ", row.CachedTokens)
			return nil
		})
		if !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}
