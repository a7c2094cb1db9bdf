package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

func (s *Server) listRequests(w http.ResponseWriter, r *http.Request) {
	query, err := historyQueryOf(r.URL.Query())
	if err != nil {
		writeHistory(w, r, nil, client.ErrInvalidJob.Withf("%v", err))
		return
	}
	list, err := s.pipeline.History(r.Context(), query)
	writeHistory(w, r, list, err)
}

func (s *Server) explainRequest(w http.ResponseWriter, r *http.Request) {
	found, err := s.pipeline.Explain(r.Context(), r.URL.Query().Get("batch"), r.PathValue("id"))
	writeHistory(w, r, found, err)
}

func historyQueryOf(parameters url.Values) (query metrics.HistoryQuery, err error) {
	const aTime = wire.TimeForms + ", with a + written as %2B"
	now := time.Now()
	for name := range parameters {
		text, wanted := parameters.Get(name), ""
		switch {
		case text == "": // as a form sends a field that is not filled in
		case name == "order":
			query.Order = text
		case name == "search":
			query.Search = text
		case name == "batch":
			query.Batch = text
		case name == "failed":
			wanted = "true or false"
			query.Failed, err = strconv.ParseBool(text)
		case name == "limit":
			wanted = "a whole number"
			query.Limit, err = strconv.Atoi(text)
		case name == "since":
			wanted = aTime
			query.Since, err = wire.ParseTime(text, now)
		case name == "until":
			wanted = aTime
			query.Until, err = wire.ParseTime(text, now)
		default:
			return query, fmt.Errorf("there is no parameter %.40q: use order, failed, since, until, batch, search and limit", name)
		}
		if err != nil {
			return query, fmt.Errorf("%s must be %s (found %.40q)", name, wanted, text)
		}
	}
	return query, nil
}

func writeHistory(w http.ResponseWriter, r *http.Request, answer any, err error) {
	cause, isCoded := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		writeJSON(w, r, http.StatusOK, answer)
	case !isCoded:
		writeError(w, r, http.StatusServiceUnavailable, "unavailable", err.Error())
	case errors.Is(cause, client.ErrInvalidJob):
		writeError(w, r, http.StatusBadRequest, "invalid_query", cause.Message)
	default:
		writeError(w, r, http.StatusNotFound, cause.Code, cause.Message)
	}
}
