//! The page's arithmetic. It runs in the browser, so that the tests need no Node.js.

use gateway_testkit::json;

use crate::browser::Browser;
use crate::setup;

#[test]
fn rates_and_percentiles_come_from_the_change_in_totals() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let gateway = setup().start("routes: []");
    browser.open(&gateway);
    browser.await_text("#route-note", "no route");
    let points = browser.evaluate(
        "import('./dashboard/js/history.js').then(({RouteHistory}) => {
            const history = new RouteHistory();
            const add = (at, requests, durations) => history.add(at, {
                requests, durations, server_errors: requests / 10, upstream_errors: 0, injected: {abort: requests / 20},
            }, [1, 2]);
            add(10, 1000, [1000, 0, 0]);
            add(12, 1200, [1050, 100, 50]);
            add(13, 20, [20, 0, 0]);
            add(14, 20, [20, 0, 0]);
            return history.points.map(({values}) => ['requests', 'server_errors', 'abort', 'p50', 'p99'].map(key => values[key]));
        })",
    );
    let gap = json!([null, null, null, null, null]);
    let (busy, idle) = (json!([100, 10, 5, 1.5, 2]), json!([0, 0, 0, null, null]));
    assert_eq!(
        points,
        json!([gap, busy, gap, idle]),
        "a restart leaves a gap"
    );
    assert_eq!(browser.console(), [""; 0]);
}

#[test]
fn no_edge_crosses_a_node_or_leaves_the_picture() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let gateway = setup().start("routes: []");
    browser.open(&gateway);
    let flaws = browser.evaluate(
        "import('./dashboard/js/layout.js').then(({layOut, NODE_WIDTH, NODE_HEIGHT}) => {
            let seed = 1;
            const below = limit => (seed = seed * 48271 % 2147483647) % limit;
            const flaws = new Set();
            for (let round = 0; round < 200; round++) {
                const nodes = [...Array(2 + below(12)).keys()];
                const [edges, catchAll] = [[], 1 + below(nodes.length - 1)];
                for (const from of nodes.slice(0, -1)) {
                    const later = () => from + 1 + below(Math.min(3, nodes.length - from - 1));
                    edges.push({from, to: later(), port: 'success'});
                    const failure = [{to: later(), port: 'error'}, {to: catchAll, port: 'catch_all'}][below(3)];
                    if (from > 0 && failure && failure.to !== from) edges.push({from, ...failure});
                }
                const {size, centres, lines} = layOut({nodes, edges, listener: 0}, round % 2 === 0);
                if (new Set(centres.map(String)).size < nodes.length) flaws.add(`${round}: nodes overlap`);
                const isInNode = ([x, y]) => centres.some(([nodeX, nodeY]) =>
                    Math.abs(x - nodeX) < NODE_WIDTH / 2 - 1 && Math.abs(y - nodeY) < NODE_HEIGHT / 2 - 1);
                const along = (from, to) => [...Array(41).keys()].map(step =>
                    from.map((start, axis) => start + (to[axis] - start) * step / 40));
                for (const {corners, label} of lines) {
                    const spots = [label, ...corners.slice(1).flatMap((to, index) => along(corners[index], to))];
                    if (spots.some(isInNode)) flaws.add(`${round}: crosses a node`);
                    if (!spots.every(spot => spot.every((at, axis) => at >= 0 && at <= size[axis]))) flaws.add(`${round}: outside`);
                }
            }
            return [...flaws];
        })",
    );
    assert_eq!(flaws, json!([]));
}
