package httpapi

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/messages"
	"github.com/sluice/sluice/orchestrator/internal/openai"
	"github.com/sluice/sluice/orchestrator/internal/responses"
)

type route struct {
	pattern  string // as in http.ServeMux, with a method
	isPublic bool   // it needs no token
	exists   bool
	handler  http.HandlerFunc
}

const public, private = true, false

// routes lists every route. A handler that takes a body goes through withBody, which bounds its memory,
// or streams it.
func (s *Server) routes() []route {
	hasJobs := s.pipeline != nil
	runner := dialect.Runner{Pipeline: s.pipeline, WriteTimeout: s.limits.write, KeepAlive: s.limits.keepAlive}
	api := func(d dialect.Dialect) http.HandlerFunc { return s.withBody(runner.Handler(d)) }
	models := byAPI(openai.Models(s.pipeline, time.Now()), messages.Models(s.pipeline, time.Now()))
	return []route{
		{"POST /v1/chat/completions", private, hasJobs, api(openai.Chat())},
		{"POST /v1/completions", private, hasJobs, api(openai.Completions())},
		{"POST /v1/responses", private, hasJobs, api(responses.Create())},
		{"POST /v1/responses/input_tokens", private, hasJobs, api(responses.InputTokens())},
		{"POST /v1/messages", private, hasJobs, api(messages.Create(s.pipeline))},
		{"POST /v1/messages/count_tokens", private, hasJobs, api(messages.CountTokens())},
		{"POST /v1/embeddings", private, hasJobs, api(openai.Embeddings())},
		{"POST /v1/rerank", private, hasJobs, api(openai.Rerank())},
		{"POST /v2/rerank", private, hasJobs, api(openai.RerankV2())},
		{"POST /tokenize", private, hasJobs, api(openai.Tokenize(s.pipeline))},
		{"GET /v1/models", private, hasJobs, models},
		{"GET /v1/models/{name...}", private, hasJobs, models},
		{"POST /v1/files", private, hasJobs, s.owned(s.uploadFile)},
		{"GET /v1/files", private, hasJobs, s.owned(listFiles)},
		{"GET /v1/files/{id}", private, hasJobs, s.owned(getFile)},
		{"GET /v1/files/{id}/content", private, hasJobs, s.owned(s.downloadFile)},
		{"DELETE /v1/files/{id}", private, hasJobs, s.owned(deleteFile)},
		{"POST /v1/batches", private, hasJobs, s.withBody(s.createBatch)},
		{"GET /v1/batches", private, hasJobs, s.owned(listBatches)},
		{"GET /v1/batches/{id}", private, hasJobs, s.owned(getBatch)},
		{"POST /v1/batches/{id}/cancel", private, hasJobs, s.owned(cancelBatch)},
		{"POST /v1/jobs", private, hasJobs, s.withBody(s.submit)},
		{"GET /v1/stats", private, hasJobs, s.stats},
		{"GET /v1/requests", private, hasJobs, s.listRequests},
		{explainRoute, private, hasJobs, s.explainRequest},
		{"GET /metrics", private, true, s.prometheus().ServeHTTP},
		{"GET /health", public, s.config.Health != nil, s.health},
		{"GET /{$}", public, hasJobs, pageFile("text/html")},
		{"GET /css/", public, hasJobs, pageFile("text/css")},
		{"GET /js/", public, hasJobs, pageFile("text/javascript")},
	}
}

// byAPI serves a route that both APIs have.
func byAPI(forOpenAI, forMessages http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if speaksMessages(r) {
			forMessages(w, r)
		} else {
			forOpenAI(w, r)
		}
	}
}

// methodsOf lists the HTTP methods that the routes use, each once.
func methodsOf(routes []route) (methods []string) {
	for _, route := range routes {
		method, _, _ := strings.Cut(route.pattern, " ")
		methods = append(methods, method)
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}

// router asks for the token on every path but the public routes, also on one that does not exist.
func (s *Server) router(routes []route) http.Handler {
	muxes := map[bool]*http.ServeMux{public: http.NewServeMux(), private: http.NewServeMux()}
	for _, route := range routes {
		if route.exists {
			muxes[route.isPublic].Handle(route.pattern, route.handler)
		}
	}
	muxes[public].Handle("/", s.requireToken(withJSONErrors(muxes[private], methodsOf(routes))))
	return muxes[public]
}

// withJSONErrors answers a request that has no route in the shape of all other errors.
func withJSONErrors(mux *http.ServeMux, methods []string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		has := func(method, path string) bool {
			_, pattern := mux.Handler(&http.Request{Method: method, URL: &url.URL{Path: path}, Host: r.Host})
			return pattern != ""
		}
		if has(r.Method, r.URL.Path) {
			mux.ServeHTTP(w, r)
			return
		}
		taken := slices.DeleteFunc(slices.Clone(methods), func(method string) bool { return !has(method, r.URL.Path) })
		if len(taken) > 0 {
			allow := strings.Join(taken, ", ")
			w.Header().Set("Allow", allow)
			writeError(w, r, http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+allow)
			return
		}
		writeError(w, r, http.StatusNotFound, "not_found", noRoute(r, has))
	})
}

// noRoute names a route that does not exist. Where a client's base URL has /v1 once too few or too often, it says so.
func noRoute(r *http.Request, has func(method, path string) bool) string {
	message := fmt.Sprintf("there is no route %.20s %.200q", r.Method, r.URL.Path)
	if has(r.Method, "/v1"+r.URL.Path) {
		return message + "; this client's base URL must end in /v1"
	}
	if strings.HasPrefix(r.URL.Path, "/v1/") && has(r.Method, strings.TrimPrefix(r.URL.Path, "/v1")) {
		return message + "; this client's base URL must not end in /v1"
	}
	return message
}
