// Generate prints the Grafana dashboard. It is a module of its own, so that Sluice
// does not depend on Grafana's SDK.
//
//	go run -C deploy/grafana/generate . > deploy/grafana/dashboards/sluice.json
package main

import (
	"encoding/json"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

const gridColumns = 24

func main() {
	source := common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
	instance := dashboard.NewQueryVariableBuilder("instance").Label("Orchestrator").Datasource(source).
		Query(dashboard.StringOrMap{String: new("label_values(sluice_num_requests_running, instance)")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Multi(true).IncludeAll(true).AllValue(".*")
	board := dashboard.NewDashboardBuilder("Sluice") //nolint:staticcheck // older Grafana reads only this schema
	board.Uid("sluice").Tags([]string{"sluice"}).Refresh("10s").Time("now-30m", "now")
	board.Tooltip(dashboard.DashboardCursorSyncCrosshair)
	board.WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus"))
	board.WithVariable(instance)

	id := uint32(0)
	for _, row := range rows() {
		id++
		board.WithRow(dashboard.NewRowBuilder(row.title).Id(id))
		for _, p := range row.panels {
			id++
			board.WithPanel(p.builder().Id(id).Datasource(source).Span(gridColumns / row.across))
		}
	}
	built, err := board.Build()
	if err != nil {
		log.Fatal(err)
	}
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", " ")
	if err := out.Encode(built); err != nil {
		log.Fatal(err)
	}
}

func (p panel) builder() *timeseries.PanelBuilder {
	legend := common.NewVizLegendOptionsBuilder().ShowLegend(true)
	legend.DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)
	b := timeseries.NewPanelBuilder().Title(p.title).Description(p.help).Unit(p.unit).Min(0).Height(8).FillOpacity(10)
	b.Legend(legend)
	if p.stacked {
		b.FillOpacity(70).Stacking(common.NewStackingConfigBuilder().Mode(common.StackingModeNormal))
	}
	for i, q := range p.queries {
		id := string(rune('A' + i))
		target := prometheus.NewDataqueryBuilder().RefId(id).Expr(scoped(q.expr)).LegendFormat(q.legend).Range()
		if i == 0 && strings.Contains(q.expr, "_seconds_bucket") { // the other percentiles would draw the same points again
			target.Exemplar(true)
		}
		b.WithTarget(target)
	}
	return b
}

// scoped limits every metric to the chosen orchestrators, and fills in each "[]".
func scoped(expr string) string {
	expr = regexp.MustCompile(`sluice_\w+`).ReplaceAllString(expr, `${0}{instance=~"$$instance"}`)
	expr = strings.ReplaceAll(expr, "}{", ", ") // a metric with matchers of its own
	return strings.ReplaceAll(expr, "[]", "[$__rate_interval]")
}
