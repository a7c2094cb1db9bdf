package tracing

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
)

// readSettings reports whether the environment asks for traces. The SDK reads the settings itself, but it puts a default in
// the place of a value that it lacks. That would send other traces than were asked for, or send them elsewhere.
func readSettings() (isWanted bool, err error) {
	exporter := strings.ToLower(variable("OTEL_TRACES_EXPORTER"))
	endpoint := tracesVariable("ENDPOINT")
	isDisabled := strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true")
	if isDisabled || exporter == "none" || exporter == "" && variable(endpoint) == "" {
		return false, nil
	}
	err = cmp.Or(
		checkChoice("OTEL_TRACES_EXPORTER", exporter, "otlp", "none"),
		checkProtocol(tracesVariable("PROTOCOL")),
		checkEndpoint(endpoint),
		checkSampler(),
	)
	return err == nil, err
}

// exporterOptions gives the exporter the specification's default endpoint. Its own differs in using HTTPS.
func exporterOptions() []otlptracehttp.Option {
	if variable(tracesVariable("ENDPOINT")) != "" {
		return nil
	}
	return []otlptracehttp.Option{otlptracehttp.WithEndpointURL("http://localhost:4318/v1/traces")}
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// tracesVariable names the variable that holds a setting of the exporter: the one for traces, or else the one for all signals.
func tracesVariable(setting string) string {
	if name := "OTEL_EXPORTER_OTLP_TRACES_" + setting; variable(name) != "" {
		return name
	}
	return "OTEL_EXPORTER_OTLP_" + setting
}

func checkChoice(name, value string, choices ...string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s must be one of %s (found %.80q)", name, strings.Join(choices, ", "), value)
}

func checkProtocol(name string) error {
	return checkChoice(name, variable(name), "http/protobuf", "http/json")
}

// checkEndpoint does not quote the value, which may have a password.
func checkEndpoint(name string) error {
	if variable(name) == "" {
		return nil
	}
	endpoint, err := url.Parse(variable(name))
	switch {
	case err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https":
		return fmt.Errorf("%s must be a URL that starts with http:// or https://, such as http://localhost:4318", name)
	case endpoint.User != nil || endpoint.RawQuery != "":
		return fmt.Errorf("%s cannot have a login or a query: put credentials in OTEL_EXPORTER_OTLP_HEADERS", name)
	}
	return nil
}

func checkSampler() error {
	sampler, argument := strings.ToLower(variable("OTEL_TRACES_SAMPLER")), variable("OTEL_TRACES_SAMPLER_ARG")
	if strings.HasSuffix(sampler, "traceidratio") && argument != "" {
		if ratio, err := strconv.ParseFloat(argument, 64); err != nil || !(ratio >= 0 && ratio <= 1) {
			return fmt.Errorf("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1 (found %.80q)", argument)
		}
	}
	return checkChoice("OTEL_TRACES_SAMPLER", sampler,
		"always_on", "always_off", "traceidratio", "parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")
}
