from tests.domains.rover.scenes import build_scene


def test_a_grid_of_copies_is_filled_row_by_row_and_copies_may_sense_each_other():
    grid = {"copies": (3, 2), "copy_offset": (10, 20)}
    for shared in False, True:
        domain, state = build_scene(
            {"a": ([1, 2], {"senses": ["a"], "sensor": "ranges"})}, shared_sensing=shared, **grid
        )
        assert state.agents[..., 0].tolist() == [[x, y] for y in (2, 22) for x in (1, 11, 21)]
        assert (domain.observation_width, domain.reach.sum()) == ((5, 30) if shared else (0, 0))


def test_a_list_of_spawn_points_gives_each_entity_one_point_in_every_copy():
    agents = {"rover": ([[1, 2], [3, 4]], {})}
    pois = {"poi": ([[5, 6], [7, 8], [9, 9]], {})}
    domain, state = build_scene(agents, pois, copies=2, copy_offset=[10, 0])
    assert domain.names == ["rover_0", "rover_1", "rover_2", "rover_3"]
    assert state.agents[..., 0].tolist() == [[1, 2], [3, 4], [11, 2], [13, 4]]
    assert state.pois[:, 0, 0].tolist() == [5, 7, 9, 15, 17, 19]
