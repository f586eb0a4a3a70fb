def with_lessons(*a):
    raise NotImplementedError
