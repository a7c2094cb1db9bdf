package httpapi

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/orchestrator/internal/openai"
)

type route struct {
	pattern  string // as in http.ServeMux, with a method
	isPublic bool   // it needs no token
	exists   bool
	handler  http.HandlerFunc
}

const public, private = true, false

// routes lists every route. A handler that takes a body goes through withBody, which bounds its memory.
func (s *Server) routes() []route {
	hasJobs := s.pipeline != nil
	api := openai.API{Pipeline: s.pipeline, Started: time.Now(), WriteTimeout: s.limits.write, KeepAlive: s.limits.keepAlive}
	return []route{
		{"POST /v1/chat/completions", private, hasJobs, s.withBody(api.ChatCompletions)},
		{"POST /v1/completions", private, hasJobs, s.withBody(api.Completions)},
		{"GET /v1/models", private, hasJobs, api.Models},
		{"GET /v1/models/{name...}", private, hasJobs, api.Models},
		{"POST /v1/jobs", private, hasJobs, s.withBody(s.submit)},
		{"GET /v1/stats", private, hasJobs, s.stats},
		{"GET /metrics", private, true, s.prometheus().ServeHTTP},
		{"GET /health", public, s.config.Health != nil, s.health},
		{"GET /{$}", public, hasJobs, pageFile("index.html", "text/html")},
		{"GET /page.css", public, hasJobs, pageFile("page.css", "text/css")},
		{"GET /page.js", public, hasJobs, pageFile("page.js", "text/javascript")},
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
		has := func(method string) bool {
			_, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host})
			return pattern != ""
		}
		if has(r.Method) {
			mux.ServeHTTP(w, r)
			return
		}
		taken := slices.DeleteFunc(slices.Clone(methods), func(method string) bool { return !has(method) })
		if len(taken) > 0 {
			allow := strings.Join(taken, ", ")
			w.Header().Set("Allow", allow)
			openai.WriteError(w, http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+allow)
			return
		}
		openai.WriteError(w, http.StatusNotFound, "not_found", "there is no such route; a client's base URL must end in /v1")
	})
}
