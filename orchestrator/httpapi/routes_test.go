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
