package httpapi

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestMethodsComeFromTheRoutes(t *testing.T) {
	s := &Server{limits: defaultLimits()}
	routes := []route{
		{"POST /a", private, true, http.NotFound},
		{"DELETE /a", private, true, http.NotFound},
		{"POST /b", private, true, http.NotFound},
		{"GET /b", private, true, http.NotFound},
	}
	handler := s.guard([]string{"*"}, methodsOf(routes), s.router(routes))
	for _, c := range []struct{ method, header, want string }{
		{http.MethodGet, "Allow", "DELETE, POST"},
		{http.MethodOptions, "Access-Control-Allow-Methods", "DELETE, GET, POST"},
	} {
		request := httptest.NewRequestWithContext(t.Context(), c.method, "http://localhost/a", http.NoBody)
		request.Header.Set("Origin", "https://chat.example.com")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if got := response.Header().Get(c.header); got != c.want {
			t.Errorf("%s gives %s: %q, want %q", c.method, c.header, got, c.want)
		}
	}
}

func TestAMissingRouteIsNamed(t *testing.T) {
	checkAll(t, serve(t, testConfig()), []exchange{
		{line: "POST /v1/audio/speech", status: 404, contains: `"there is no route POST \"/v1/audio/speech\""`},
		{line: "POST /chat/completions", status: 404, contains: "base URL must end in /v1"},
		{line: "POST /v1/v1/messages", headers: "anthropic-version: 2023-06-01", status: 404, contains: `must not end in /v1","type":"not_found_error"`},
	})
}

func TestEitherHeaderCarriesTheToken(t *testing.T) {
	config := testConfig()
	config.Token = "secret"
	checkAll(t, serve(t, config), []exchange{
		{line: "GET /v1/stats", headers: "x-api-key: secret", status: 200},
		{line: "GET /v1/stats", headers: "x-api-key: other\nAuthorization: Bearer secret", status: 200},
		{line: "POST /v1/messages?beta=true", headers: "x-api-key: other", status: 401, contains: `"type":"authentication_error"},"type":"error"`},
	})
}

func TestCallersDifferByEitherKey(t *testing.T) {
	seen := map[string]bool{}
	for _, keys := range [][2]string{{"", ""}, {"Bearer a", ""}, {"", "b"}, {"Bearer a", "b"}, {"Bearer a", "c"}, {"Bearer d", "b"}} {
		credential := credentialOf(&http.Request{Header: http.Header{"Authorization": {keys[0]}, "X-Api-Key": {keys[1]}}})
		if seen[credential] {
			t.Errorf("%q shares cached prompts with another caller", keys)
		}
		seen[credential] = true
	}
}
